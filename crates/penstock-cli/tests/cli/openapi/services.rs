//! Documents in the manner of Stripe's and of Kubernetes', written for these tests.

use super::recorder::Service;

const FORM: &str = "application/x-www-form-urlencoded";

#[tokio::test]
async fn a_payment_service_gets_nested_forms_and_queries() {
    let service = Service::of(include_str!("payments.yaml")).await;
    let readable = |text: String| text.replace("%5B", "[").replace("%5D", "]");
    let given = "customer: cus_1, items: [{ price: p_1, tax_rates: [t_1] }, { price: p_2 }], expand: [customer],
        metadata: { order: 7, note: 'a&b', old: '' }, off_session: true";
    service.run("PostSubscriptions", given, "authentication: { bearer: { token: sk_1 } }").ok();
    let sent = service.last().await;
    let fields = "customer=cus_1&items[0][price]=p_1&items[0][tax_rates][0]=t_1&items[1][price]=p_2&expand[0]=customer\
        &metadata[order]=7&metadata[note]=a%26b&metadata[old]=&off_session=true";
    assert_eq!([sent.header("authorization"), readable(sent.body())], ["Bearer sk_1", &format!("{FORM} {fields}")]);
    assert_eq!(service.call("PostSubscriptions", "metadata: ''").await.body(), format!("{FORM} metadata="));

    let sent = service.call("GetSubscriptions", "created: { gte: 5 }, expand: [data.customer], limit: 3").await;
    let target = "/v1/subscriptions?created[gte]=5&expand[0]=data.customer&limit=3";
    assert_eq!([readable(sent.target()), sent.body()], [target, ""]);
    assert_eq!(service.call("GetSubscriptions", "created: 5").await.target(), "/v1/subscriptions?created=5");

    let sent = service.call("PostFiles", "file: { filename: a.pdf, content: /w== }, link: { create: true }").await;
    assert_eq!(sent.target(), "/files/v1/files");
    assert_eq!(sent.parts(), [r#""file"; filename="a.pdf" application/octet-stream \xff"#, r#""link[create]" true"#]);
}

#[tokio::test]
async fn a_misspelt_name_is_not_taken_for_a_field_that_the_body_cannot_have() {
    let service = Service::of(include_str!("payments.yaml")).await;
    service.refuses("GetSubscriptions", "limt: 3", "did you mean `limit`?").await;
    service.refuses("PostSubscriptions", "custmer: a", "did you mean `customer`?").await;
    assert_eq!(service.call("PostSubscriptions", "'metadata[a]': 1").await.body(), format!("{FORM} metadata%5Ba%5D=1"));
}

#[tokio::test]
async fn a_cluster_gets_each_kind_of_patch_under_its_own_type() {
    for document in [include_str!("cluster_2.yaml"), include_str!("cluster_3.yaml")] {
        let service = Service::of(document).await;
        let strategic = "Content-Type: application/strategic-merge-patch+json";
        let apply = "Content-Type: application/apply-patch+yaml";
        for (given, expected) in [
            ("body: { spec: { paused: null } }", r#"merge-patch+json {"spec":{"paused":null}}"#),
            ("body: [{ op: remove, path: /spec }]", r#"json-patch+json [{"op":"remove","path":"/spec"}]"#),
            (&format!("body: {{ spec: 1 }}, {strategic}"), r#"strategic-merge-patch+json {"spec":1}"#),
            (&format!("body: {{ spec: 1 }}, {apply}"), r#"apply-patch+yaml {"spec":1}"#),
            ("body: 'spec: 1'", "apply-patch+yaml spec: 1"),
        ] {
            let sent = service
                .call("patchDeployment", &format!("namespace: shop, name: web, fieldManager: me, {given}"))
                .await;
            assert_eq!(sent.target(), "/apis/apps/v1/namespaces/shop/deployments/web?fieldManager=me");
            assert_eq!(sent.body(), format!("application/{expected}"));
        }
    }
}

#[tokio::test]
async fn a_cluster_takes_its_token_as_a_key_or_as_a_login() {
    for document in [include_str!("cluster_2.yaml"), include_str!("cluster_3.yaml")] {
        let service = Service::of(document).await;
        let sent = service.call("createDeployment", "namespace: shop, authorization: Bearer t, kind: Deployment").await;
        assert_eq!(
            [sent.header("authorization"), sent.body()],
            ["Bearer t", r#"application/json {"kind":"Deployment"}"#]
        );
        let given = "namespace: shop, labelSelector: 'app=web,tier in (a)'";
        service.run("listDeployments", given, "authentication: { bearer: { token: t } }").ok();
        let sent = service.last().await;
        assert!(sent.target().ends_with("deployments?labelSelector=app%3Dweb%2Ctier%20in%20%28a%29"));
        assert_eq!([sent.header("authorization"), sent.header("accept")], ["Bearer t", "application/json, */*;q=0.5"]);
        assert_eq!(service.call("deleteDeployment", "namespace: shop, name: web").await.body(), "");
    }
}
