//! A service that serves one document, and tells what each call sent it.

use wiremock::matchers::{any, path};
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use crate::support::*;

pub struct Service {
    pub server: MockServer,
}

pub struct Sent(pub Request);

impl Service {
    /// In the document, `HOST` stands for the service's own host and port.
    pub async fn of(document: &str) -> Self {
        let server = MockServer::start().await;
        let document = document.replace("HOST", &server.address().to_string());
        Mock::given(path("/document"))
            .respond_with(ResponseTemplate::new(200).set_body_string(document))
            .mount(&server)
            .await;
        Mock::given(any()).respond_with(ResponseTemplate::new(204)).mount(&server).await;
        Self { server }
    }

    pub async fn answer(&self, route: &str, reply: ResponseTemplate) {
        Mock::given(path(route)).respond_with(reply).with_priority(1).mount(&self.server).await;
    }

    /// `more` is for the keys beside `parameters`.
    pub fn run(&self, operation: &str, parameters: &str, more: &str) -> Ran {
        let with = format!("{operation}, parameters: {{ {parameters} }}, {more}");
        let sandbox = Sandbox::new();
        sandbox.flow("call", &format!("- it: {}", super::task(&self.server, "document", &with)));
        sandbox.run("run call.yaml --json")
    }

    pub async fn last(&self) -> Sent {
        Sent(self.server.received_requests().await.unwrap().pop().unwrap())
    }

    pub async fn call(&self, operation: &str, parameters: &str) -> Sent {
        self.run(operation, parameters, "").ok();
        self.last().await
    }

    pub async fn refuses(&self, operation: &str, parameters: &str, cause: &str) {
        let error = self.run(operation, parameters, "").error();
        assert!(error["detail"].as_str().is_some_and(|detail| detail.contains(cause)), "{parameters}: {error}");
        assert_eq!(self.last().await.target(), "/document");
    }
}

impl Sent {
    /// The path and the query.
    pub fn target(&self) -> String {
        self.0.url.path().to_owned() + &self.0.url.query().map(|query| format!("?{query}")).unwrap_or_default()
    }

    /// A header that was sent twice shows as two lines.
    pub fn header(&self, name: &str) -> String {
        let values = self.0.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        Vec::from_iter(values).join("\n")
    }

    /// The media type, a space, and the bytes.
    pub fn body(&self) -> String {
        format!("{} {}", self.header("content-type"), escaped(&self.0.body)).trim().to_owned()
    }

    /// Each part of a multipart body as one line: its name and its other headers, then its bytes.
    pub fn parts(&self) -> Vec<String> {
        let content_type = self.header("content-type");
        let boundary = content_type.strip_prefix("multipart/form-data; boundary=").expect(&content_type);
        let body = escaped(&self.0.body);
        let parts = body.strip_suffix(&format!("--{boundary}--\r\n")).expect(&body);
        let line = |part: &str| {
            let part = part.replace("Content-Disposition: form-data; name=", "").replace("Content-Type: ", "");
            Vec::from_iter(part.split("\r\n").filter(|it| !it.is_empty())).join(" ")
        };
        parts.split(&format!("--{boundary}")).skip(1).map(line).collect()
    }
}

/// Bytes that are not UTF-8 show as `\xff`.
fn escaped(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
