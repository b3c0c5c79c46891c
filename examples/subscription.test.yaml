vars: { payUrl: 'https://pay.example' }
stubs:
  charge: {}
tests:
  - keeps to the last day of the month:
      now: '2030-01-31T10:00:00Z'
      input: &customer { customer: C-7, cents: 900, zone: Europe/Lisbon }
      events: [{ at: 100d, type: com.example.subscription.ended, subject: C-7 }]
      expect:
        output: { bills: 4 }
        calls:
          - charge: { with: { body: { day: '2030-01-31' } } }
          - charge: { with: { body: { day: '2030-02-28' } } }
          - charge: { with: { body: { day: '2030-03-31' } } }
          - charge: { with: { body: { day: '2030-04-30' } } }
  - bills twelve times a year for ten years:
      input: *customer
      events: [{ at: 3650d, type: com.example.subscription.ended, subject: C-7 }]
      expect: { output: { bills: 120 } }
