# The reset that told of a failed NIC was lost in a short outage, and the dialer came back too late.
fabric-scenario: 1
jitter: 813812788
nics:
  - {kind: roce}
  - {kind: roce}
faults:
  - {kind: remove-nic, host: 0, peer: 0, cue: {nth: 1}}
  - {kind: block, at: 4.904575ms, for: 100ms, host: 1, peer: 0}
plan:
  peer-timeout: 3s
  hosts:
    - {max-buffered: 1}
    - {}
  links:
    - {from: 0, to: 1}
  streams:
    - {from: 0, to: 1}
    - {from: 1, to: 0, keeps-listener: true}
...
