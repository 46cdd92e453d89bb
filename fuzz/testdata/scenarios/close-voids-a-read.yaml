# A read whose data a Close had taken back from the replay failed as if its key were bad.
fabric-scenario: 1
jitter: 318189894
latency: 1us
faults:
  - {kind: reset-after, for: 100us, host: 1, peer: 0, n: 303, cue: {nth: 1}}
plan:
  peer-timeout: 1s
  hosts:
    - {}
    - {}
  links:
    - from: 0
      to: 1
      start: 100ms
      sides:
        - actors:
            - - {kind: compare-swap}
              - {kind: read, delay: 1.954001ms}
          loans:
            - {access: [write]}
            - {access: [write]}
            - {size: 10000, access: [read]}
          quit: close
        - actors:
            - - {kind: read, size: 10000, loan: 3}
...
