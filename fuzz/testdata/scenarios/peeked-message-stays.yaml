# A message from a C peer that a peek had seen was invisible while it moved from the socket into a buffer.
fabric-scenario: 1
jitter: 327649310
plan:
  peer-timeout: 13m20s
  hosts:
    - {}
    - {window: 1500, plain: true}
  links:
    - from: 1
      to: 0
      sides:
        - actors:
            - - {kind: recv, flags: [multi], posted: true, size: 1}
              - {kind: peek}
              - {kind: recv, flags: [no-wait]}
        - actors:
            - - {kind: send, size: 1}
              - {kind: send, size: 512}
...
