# A listener that was frozen with its dialer gave up a handshake that the dialer then took for finished.
fabric-scenario: 1
jitter: 325382092
nics:
  - {}
  - {kind: roce}
  - {}
faults:
  - {kind: freeze, for: 6s, host: 2, peer: 0, cue: {kind: fetch-add, nth: 3, letter: true}}
plan:
  peer-timeout: 3s
  hosts:
    - {station: {lanes: 1}}
    - station:
        lanes: 1
        writers:
          - - {kind: fetch-add, to: 0}
    - station:
        lanes: 1
        writers:
          - - {kind: fetch-add, to: 0}
            - {kind: fetch-add, to: 0}
            - {kind: fetch-add, to: 0}
...
