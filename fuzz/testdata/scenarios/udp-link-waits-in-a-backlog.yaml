# A dial over UDP succeeded while its link waited in a full listener's backlog, and then found nobody there.
fabric-scenario: 1
jitter: 485843062
plan:
  peer-timeout: 1s
  hosts:
    - {}
    - {max-pending: 1}
  links:
    - {from: 0, to: 1, udp: true, accept-timeout: 1us}
    - {from: 0, to: 1, answer: ignore}
...
