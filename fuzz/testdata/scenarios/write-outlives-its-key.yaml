# A write whose connection has been closed can still arrive, after its key has ended.
fabric-scenario: 1
jitter: 1004472166
latency: 100us
plan:
  peer-timeout: 3s
  hosts:
    - {}
    - {spin: -1ns, plain: true}
  links:
    - from: 1
      to: 0
      sides:
        - actors:
            - - {kind: write}
              - {kind: write, loan: 1}
          quit: close
          quit-after: 100us
        - loans:
            - {access: [write], life: 100us}
...
