# Copies a customer to a search index when their record changes. A burst of changes makes one copy.
document:
  dsl: '1.0.3'
  namespace: examples
  name: sync
  version: '1.0.0'
  metadata:
    penstock:
      debounce: { key: '${ .[0].customer }', for: 30s, atMost: 2m }
      # Or a slow copy could overwrite a later one.
      singleton: { key: '${ .[0].customer }' }
schedule:
  on: { one: { with: { type: customer.changed } } }
input: { from: '.[0]' }
do:
  - copy:
      try:
        - put:
            call: http
            with: { method: put, endpoint: 'https://search.example/customers/{customer}', body: '${ . }' }
            timeout: { after: PT2M }
      catch:
        errors: { with: { status: 503 } }
        retry: { delay: PT5S, limit: { attempt: { count: 5 } } }
