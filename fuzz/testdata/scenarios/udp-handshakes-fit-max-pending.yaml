# A handshake over UDP goes on over a TCP connection, and is still one handshake.
fabric-scenario: 1
buffer: 16
plan:
  peer-timeout: 1s
  hosts:
    - {}
    - {max-pending: 2}
  links:
    - {from: 0, to: 1, udp: true}
    - {from: 0, to: 1, udp: true}
...
