openapi: 3.0.0
info: { title: Payments, version: '1' }
servers: [url: 'http://HOST/']
security: [basicAuth: [], bearerAuth: []]
paths:
  /v1/subscriptions:
    get:
      operationId: GetSubscriptions
      parameters:
        - name: created
          in: query
          style: deepObject
          explode: true
          schema: { anyOf: [{ type: object, properties: { gte: { type: integer } } }, type: integer] }
        - { name: expand, in: query, style: deepObject, explode: true, schema: { type: array, items: { type: string } } }
        - { name: limit, in: query, style: form, schema: { type: integer } }
      requestBody:
        required: false
        content:
          application/x-www-form-urlencoded:
            encoding: {}
            schema: { type: object, properties: {}, additionalProperties: false }
      responses: &responses { '200': { description: Done, content: { application/json: {} } } }
    post:
      operationId: PostSubscriptions
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            encoding:
              expand: &deep { style: deepObject, explode: true }
              items: *deep
              metadata: *deep
            schema:
              type: object
              additionalProperties: false
              properties:
                customer: { type: string }
                expand: { type: array, items: { type: string } }
                items: { type: array, items: { type: object } }
                metadata: { anyOf: [{ type: object, additionalProperties: { type: string } }, { type: string, enum: [''] }] }
                off_session: { type: boolean }
      responses: *responses
  /v1/files:
    post:
      operationId: PostFiles
      servers: [url: 'http://HOST/files/']
      requestBody:
        required: true
        content:
          multipart/form-data:
            encoding: { link: *deep }
            schema:
              type: object
              properties: { file: { type: string, format: binary }, link: { type: object } }
      responses: *responses
components:
  securitySchemes:
    basicAuth: { type: http, scheme: basic }
    bearerAuth: { type: http, scheme: bearer }
