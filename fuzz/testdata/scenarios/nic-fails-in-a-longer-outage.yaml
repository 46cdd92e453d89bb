# An acceptor whose own NIC had failed gave up before the dialer could know of that.
fabric-scenario: 1
jitter: 813812792
nics:
  - {kind: roce}
  - {kind: roce}
faults:
  - {kind: remove-nic, host: 0, peer: 0, cue: {nth: 1}}
  - {kind: block, at: 4.904575ms, for: 300ms, host: 1, peer: 0}
plan:
  peer-timeout: 3s
  hosts:
    - {}
    - {}
  links:
    - {from: 0, to: 1}
  streams:
    - {from: 0, to: 1}
    - {from: 1, to: 0, start: 1us, keeps-listener: true}
...
