# A message that an endpoint's link to itself had half delivered was failed as a clean shutdown.
fabric-scenario: 1
jitter: 190474687
latency: 1us
buffer: 1
faults:
  - {kind: fail-call, for: 10us, host: 1, peer: 0, n: 1, call: write/EPIPE, cue: {kind: send, nth: 2, letter: true}}
plan:
  peer-timeout: 3s
  hosts:
    - {station: {lanes: 1}}
    - plain: true
      station:
        lanes: 1
        writers:
          - - {kind: send, size: 100, to: 1}
          - - {kind: send, to: 0}
            - {kind: send, to: 0}
...
