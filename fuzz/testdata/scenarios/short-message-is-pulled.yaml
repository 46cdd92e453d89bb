# In a window that cannot grow even one byte waits for its receive, and a NIC pulls it.
fabric-scenario: 1
jitter: 593761526
latency: 1us
nics:
  - {kind: roce}
  - {kind: roce}
plan:
  peer-timeout: 13m20s
  hosts:
    - {window: 1024}
    - {threshold: 1}
  links:
    - from: 1
      to: 0
      sides:
        - actors:
            - - {kind: recv, flags: [tagged]}
              - {kind: send, timeout: 100us, posted: true, size: 1}
        - actors:
            - - {kind: send, flags: [tagged]}
            - - {kind: write, size: 1}
          registered: true
    - from: 1
      to: 0
      sides:
        - {events: true}
        - {}
...
