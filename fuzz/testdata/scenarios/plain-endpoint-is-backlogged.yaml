# An endpoint that speaks only libfabric's protocol can say of a limit only that it rejects.
fabric-scenario: 1
jitter: 86393104
plan:
  peer-timeout: 10s
  hosts:
    - station:
        lanes: 1
        writers:
          - - {kind: send, to: 1}
            - {kind: send, to: 1, forget: true}
    - {max-buffered: 1, plain: true, station: {lanes: 1, lag: 1ms}}
    - station:
        lanes: 1
        writers:
          - - {kind: send, to: 1}
...
