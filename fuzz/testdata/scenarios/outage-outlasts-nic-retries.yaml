# An outage that exhausted the retries of a NIC was taken for a reset, after which the acceptor waits only briefly.
fabric-scenario: 1
jitter: 461434707
nics:
  - {kind: roce}
  - {kind: roce}
faults:
  - {kind: block, for: 5.999999999s, host: 0, peer: 1, cue: {kind: compare-swap, nth: 1}, peers-cue: true}
plan:
  peer-timeout: 10s
  hosts:
    - {secret: sesame}
    - {secret: sesame}
  links:
    - from: 1
      to: 0
      sides:
        - actors:
            - - {kind: compare-swap}
        - {}
...
