# intact delivery: host 0 got a request that nobody sent, with data
fabric-scenario: 1
jitter: 182312821
plan:
  peer-timeout: 3s
  hosts:
    - {plain: true}
    - {secret: barley}
...
