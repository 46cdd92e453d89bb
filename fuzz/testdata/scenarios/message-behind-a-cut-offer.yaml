# A receive that had matched a long message failed with its connection, though a whole message lay behind.
fabric-scenario: 1
jitter: 809174695
faults:
  - {kind: block, for: 1s, host: 0, peer: 1, cue: {kind: send, nth: 3, letter: true}, peers-cue: true}
plan:
  peer-timeout: 1s
  hosts:
    - {station: {lanes: 1}}
    - eager-limit: 1
      station:
        lanes: 1
        writers:
          - - {kind: send, to: 0}
            - {kind: send, to: 0}
            - {kind: send, to: 0}
  links:
    - from: 1
      to: 0
      sides:
        - actors:
            - - {kind: send}
            - - {kind: send, size: 10}
          passive: true
        - actors:
            - - {kind: send, size: 6}
...
