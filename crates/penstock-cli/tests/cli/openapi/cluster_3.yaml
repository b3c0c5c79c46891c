openapi: 3.0.0
info: { title: Cluster, version: '1' }
security: [BearerToken: []]
paths:
  /apis/apps/v1/namespaces/{namespace}/deployments:
    parameters: [&namespace { name: namespace, in: path, required: true, schema: { type: string } }]
    get:
      operationId: listDeployments
      parameters: [{ name: labelSelector, in: query, schema: { type: string } }]
      responses: &responses
        '200':
          description: Done
          content: { application/cbor: {}, 'application/json;stream=watch': {}, application/json: {}, application/yaml: {} }
    post:
      operationId: createDeployment
      requestBody: { required: true, content: { '*/*': { schema: { $ref: '#/components/schemas/apps.v1.Deployment' } } } }
      responses: *responses
  /apis/apps/v1/namespaces/{namespace}/deployments/{name}:
    parameters: [{ name: name, in: path, required: true, schema: { type: string } }, *namespace]
    delete:
      operationId: deleteDeployment
      requestBody: { content: { '*/*': { schema: { type: object } } } }
      responses: *responses
    patch:
      operationId: patchDeployment
      parameters: [{ name: fieldManager, in: query, schema: { type: string } }]
      requestBody:
        required: true
        content:
          application/apply-patch+cbor: &patch { schema: { $ref: '#/components/schemas/meta.v1.Patch' } }
          application/apply-patch+yaml: *patch
          application/json-patch+json: *patch
          application/merge-patch+json: *patch
          application/strategic-merge-patch+json: *patch
      responses: *responses
components:
  securitySchemes:
    BearerToken: { type: apiKey, in: header, name: authorization }
  schemas:
    meta.v1.Patch: { type: object }
    apps.v1.Deployment: { type: object, properties: { kind: { type: string }, spec: { type: object } } }
