# A sender's shared buffers stopped growing once a short message had taken its own.
fabric-scenario: 1
jitter: 14586151
latency: 50us
buffer: 4096
procs: 4
nics:
  - {kind: roce, mtu: 1024, max-window: 256}
plan:
  peer-timeout: 10s
  hosts:
    - {loops: 1, spin: 2us, depth: 2, threshold: 5, memory: 2}
    - {loops: 3, spin: 2us, threshold: 2, memory: 183}
drill: nic-buffers
...
