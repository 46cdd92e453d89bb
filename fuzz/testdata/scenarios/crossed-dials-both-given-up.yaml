# no endless wait: the call at endpoint.go:292 began at 104.35µs, and a timer ended it at 2m40.00191704s, after 3.791262767s in which nothing happened
fabric-scenario: 1
jitter: 887937751
plan:
  peer-timeout: 13m20s
  hosts:
    - {station: {lanes: 1}}
    - station:
        lanes: 1
        writers:
          - - {kind: send, to: 2}
    - station:
        lanes: 2
        writers:
          - - {kind: send, to: 0}
            - {kind: recv, to: 1, timeout: 1us, forget: true}
          - - {kind: send, to: 1}
...
