# intact delivery: host 0 got a request that nobody sent, with data
fabric-scenario: 1
jitter: 273535424
plan:
  peer-timeout: 13m20s
  hosts:
    - {plain: true}
    - {secret: sesame}
...
