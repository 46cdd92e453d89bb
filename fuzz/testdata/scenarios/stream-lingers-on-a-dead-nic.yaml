# A closed stream to a C peer on verbs outlasts PeerTimeout until its NIC gives up.
fabric-scenario: 1
jitter: 986256384
latency: 300us
nics:
  - {kind: infiniband}
  - {kind: infiniband}
  - {kind: infiniband}
rates: {spurious: 0.2, stall: 0.015}
rates-for: 5ms
faults:
  - {kind: block-rdma, at: 10ms, host: 0, peer: 0}
  - {kind: partition, at: 3.233347ms, for: 1ms, host: 0, peer: 1}
  - {kind: reset-after, at: 2.854016ms, for: 1ms, host: 0, peer: 0}
plan:
  peer-timeout: 1s
  hosts:
    - {spin: 1us, request-events: true}
    - {loops: 3, spin: 1us}
    - {loops: 1, spin: -1ns}
  links:
    - {from: 1, to: 0, start: 7ns}
  streams:
    - from: 1
      to: 0
      start: 7ns
      flows:
        - {foreign: true}
        - {}
    - from: 1
      to: 0
      start: 7ns
      flows:
        - {writes: [1]}
        - {close-after: 1us, foreign: true}
  rdma-cm: true
...
