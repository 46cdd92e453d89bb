# A link that was given up ended with a FIN, so the peer took its last goodbye for heard, and forgot the session.
fabric-scenario: 1
jitter: 67134797
nics:
  - {kind: roce}
  - {kind: roce}
faults:
  - {kind: remove-nic, host: 1, peer: 0, cue: {kind: write, nth: 1}}
plan:
  peer-timeout: 10s
  hosts:
    - {secret: sesame}
    - {secret: sesame}
  links:
    - {from: 1, to: 0}
    - from: 1
      to: 0
      sides:
        - actors:
            - - {kind: write}
        - {}
...
