# A request over UDP must not push out the TCP link of an earlier one, which has yet to speak.
fabric-scenario: 1
jitter: 533844895
rates: {reorder: 0.6}
rates-for: 1ms
plan:
  peer-timeout: 10s
  hosts:
    - {}
    - {max-pending: 2}
  links:
    - {from: 0, to: 1, udp: true}
    - {from: 0, to: 1, udp: true}
...
