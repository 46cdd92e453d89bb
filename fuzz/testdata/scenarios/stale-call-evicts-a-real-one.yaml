# A call by rdma_cm was evicted before it could speak, and its dialer took that for a reject.
fabric-scenario: 1
jitter: 239327664
nics:
  - {kind: roce}
  - {kind: roce}
rates: {stall: 0.15}
rates-for: 10us
faults:
  - {kind: block-rdma, at: 20.227282771s, for: 1s, host: 0, peer: 0}
  - {kind: block-rdma, for: 20s, host: 1, peer: 0}
plan:
  peer-timeout: 10s
  hosts:
    - {}
    - {max-pending: 1, station: {lanes: 1}}
  links:
    - {from: 0, to: 1}
  rdma-cm: true
...
