# A peer whose Yield was behind a slow replay was dropped for ignoring the Reclaim.
fabric-scenario: 1
jitter: 309379557
faults:
  - {kind: reset-every, for: 2s, host: 0, peer: 1, n: 351}
plan:
  peer-timeout: 1s
  hosts:
    - {max-buffered: 10}
    - {}
  links:
    - from: 0
      to: 1
      sides:
        - {}
        - actors:
            - - {kind: send, flags: [tagged], posted: true}
              - {kind: send, flags: [tagged], size: 5148}
...
