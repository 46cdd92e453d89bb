# The second message does not fit into what is left of the buffer.
fabric-scenario: 1
buffer: 16
plan:
  peer-timeout: 1s
  hosts: [{}, {}]
  links:
    - from: 0
      to: 1
      sides:
        - actors:
            - - {kind: send, size: 20}
              - {kind: send, size: 20}
        - actors:
            - - {kind: recv, flags: [multi], posted: true, size: 30}
...
