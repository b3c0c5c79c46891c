swagger: '2.0'
info: { title: Cluster, version: '1' }
security: [BearerToken: []]
securityDefinitions:
  BearerToken: { type: apiKey, in: header, name: authorization }
consumes: ['*/*']
produces: [application/yaml, application/json, 'application/json;stream=watch']
paths:
  /apis/apps/v1/namespaces/{namespace}/deployments:
    parameters: [$ref: '#/parameters/namespace']
    get:
      operationId: listDeployments
      schemes: [http]
      parameters: [{ name: labelSelector, in: query, type: string }]
      responses: &responses { '200': { description: Done } }
    post:
      operationId: createDeployment
      parameters: [{ name: body, in: body, required: true, schema: { $ref: '#/definitions/apps.v1.Deployment' } }]
      responses: *responses
  /apis/apps/v1/namespaces/{namespace}/deployments/{name}:
    parameters: [{ name: name, in: path, required: true, type: string }, $ref: '#/parameters/namespace']
    delete:
      operationId: deleteDeployment
      parameters: [{ name: body, in: body, schema: { type: object } }]
      responses: *responses
    patch:
      operationId: patchDeployment
      consumes:
        - application/json-patch+json
        - application/merge-patch+json
        - application/strategic-merge-patch+json
        - application/apply-patch+yaml
        - application/apply-patch+cbor
      parameters:
        - { name: body, in: body, required: true, schema: { $ref: '#/definitions/meta.v1.Patch' } }
        - { name: fieldManager, in: query, type: string }
      responses: *responses
parameters:
  namespace: { name: namespace, in: path, required: true, type: string }
definitions:
  meta.v1.Patch: { type: object }
  apps.v1.Deployment: { type: object, properties: { kind: { type: string }, spec: { type: object } } }
