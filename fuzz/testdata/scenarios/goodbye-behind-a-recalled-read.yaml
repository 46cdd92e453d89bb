# A session answers a goodbye only once its NIC has let go of a read whose lease was recalled.
fabric-scenario: 1
jitter: 202654457
nics:
  - {kind: infiniband}
  - {}
  - {kind: infiniband}
plan:
  peer-timeout: 10s
  hosts:
    - {}
    - {}
    - {}
  links:
    - from: 0
      to: 2
      sides:
        - loans:
            - {size: 1, access: [read], life: 1ms}
          quit: shutdown
        - actors:
            - - {kind: read, size: 1, loan: 1}
          registered: true
  visits:
    - {from: 1, to: 0}
...
