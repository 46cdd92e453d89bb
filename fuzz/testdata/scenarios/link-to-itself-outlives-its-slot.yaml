# An endpoint's link to itself fails at the dialing end, while the other end is still open and messages wait.
fabric-scenario: 1
jitter: 684930220
latency: 300us
procs: 4
nics:
  - {kind: roce, profile: erdma, ports: 2}
  - {kind: roce, profile: erdma, ports: 2}
  - {kind: roce, profile: irdma}
  - {kind: roce, profile: irdma}
quirks:
  - {kind: wildcard, host: 3}
rates: {stall: 0.015, watch-error: 0.05}
rates-for: 100ms
faults:
  - {kind: fail-qp, at: 562.26us, host: 0, peer: 3, n: 4, cue: {kind: send, nth: 6}}
plan:
  peer-timeout: 1s
  hosts:
    - loops: 3
      request-events: true
      station:
        lanes: 1
        lag: 634.001us
        writers:
          - - {kind: send, to: 1, delay: 243.001us}
          - - {kind: send, to: 1, delay: 132.001us}
          - - {kind: send, to: 2}
            - {kind: send, to: 0}
          - - {kind: send, to: 1}
          - - {kind: send, to: 1, timeout: 1us}
            - {kind: send, to: 1, timeout: 1us}
            - {kind: send, to: 1, timeout: 1us}
            - {kind: send, to: 1, timeout: 973.001us}
            - {kind: send, to: 1, timeout: 1ms}
            - {kind: send, to: 1, timeout: 1us}
            - {kind: send, to: 2}
          - - {kind: send, to: 2}
          - - {kind: send, to: 1, timeout: 987.001us}
            - {kind: send, to: 1, timeout: 181.001us}
            - {kind: send, to: 1, timeout: 7.001us}
            - {kind: send, to: 1, timeout: 1us}
            - {kind: send, to: 1, timeout: 100us}
            - {kind: send, to: 1}
          - - {kind: send, to: 3, delay: 79ns}
        registered: true
        admits: true
    - {loops: 1, spin: -1ns, request-events: true, station: {lanes: 1, registered: true}}
    - loops: 2
      request-events: true
      station:
        lanes: 1
        writers:
          - []
          - []
          - - {kind: send, to: 0, by-handle: true}
          - - {kind: send, to: 0}
          - - {kind: send, to: 1}
          - - {kind: send, to: 3}
            - {kind: send, to: 3}
    - loops: 1
      spin: 2us
      station:
        lanes: 1
        writers:
          - - {kind: recv, to: 0, timeout: 19.001us}
          - []
          - - {kind: recv, to: 3, timeout: 2.682001ms}
          - - {kind: send, to: 0, timeout: 1us}
            - {kind: send, to: 0, timeout: 100us}
            - {kind: send, to: 0}
          - - {kind: send, to: 0}
          - - {kind: send, to: 1, timeout: 1us}
            - {kind: send, to: 1, timeout: 296.001us}
            - {kind: send, to: 1, timeout: 1us}
            - {kind: send, to: 0}
          - - {kind: send, to: 2}
          - - {kind: send, to: 2, timeout: 1us}
            - {kind: send, to: 0, timeout: 100us}
            - {kind: send, to: 0, timeout: 1us}
            - {kind: send, to: 0, timeout: 2.583001ms}
            - {kind: send, to: 0, timeout: 1ms}
            - {kind: send, to: 0}
        registered: true
  links:
    - {from: 0, to: 3, start: 79ns}
    - {from: 0, to: 3, start: 2ns}
    - {from: 0, to: 3}
  streams:
    - from: 0
      to: 3
      start: 7.16us
      flows:
        - {}
        - {pause: 1us, foreign: true}
  visits:
    - {from: 1, to: 3, start: 2ns, dapl: true, rejected: true}
  rdma-cm: true
...
