document:
  dsl: '1.0.3'
  namespace: finance
  name: report
  version: '1.0.0'
schedule:
  every: { seconds: 30 }
do:
  - sumSales: { call: service, with: { ms: 800 } }
  - letBooksSettle: { wait: { seconds: 10 } }
  - announce:
      emit:
        event:
          with: { type: com.example.report.ready, source: 'https://example.com/finance' }
