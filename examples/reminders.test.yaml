vars: { mailUrl: 'https://mail.example' }
stubs:
  mail: {}
tests:
  - reminds at nine, also on the day that the clocks go forward:
      now: '2030-03-29T15:00:00Z'
      input: &request { id: R-7, approver: ana@example.com, zone: Europe/Lisbon }
      events: [{ at: 2d, type: com.example.request.decided, subject: R-7, data: { decision: approved } }]
      expect:
        output: { decision: approved }
        calls:
          - mail: { at: 0s, with: { body: { to: ana@example.com, reminder: 0 } } }
          - mail: { at: 18h }
          - mail: { at: 41h, with: { body: { reminder: 2 } } }
  - expires on the sixth morning:
      input: *request
      expect:
        output: { decision: expired }
        elapsed: 6d 9h
        calls: [mail, mail, mail, mail, mail, mail]
