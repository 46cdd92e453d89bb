# A host crashes while it waits for a queue, and for writes to a region.
fabric-scenario: 1
buffer: 16
faults:
  - {kind: crash, at: 20ms, host: 1}
plan:
  peer-timeout: 1s
  hosts: [{}, {}]
  links:
    - from: 0
      to: 1
      sides:
        - actors: [[]]
        - actors:
            - - {kind: recv}
          loans:
            - {size: 8, access: [write], writes: 1}
...
