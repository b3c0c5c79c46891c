//! API tokens.

use crate::support::*;

fn token(name: &str, role: Role) -> Token {
    Token {
        namespaces: None,
        name: name.into(),
        role,
        pools: vec!["a".to_owned(), "b".to_owned()],
        hash: [role as u8; 32],
        created_at: NOW,
        expires_at: (role == Role::Run).then_some(NOW + 1),
    }
}

async fn tokens_are_listed_by_name(store: &impl Store) {
    let (ci, ops, web) = (token("ci", Role::Run), token("ops", Role::Admin), token("web", Role::Read));
    for token in [&ops, &web, &ci] {
        assert!(store.add_token(token.clone(), None).await.unwrap());
    }

    assert_eq!(store.tokens().await.unwrap(), [ci, ops, web]);
}

async fn a_name_is_taken_until_its_token_is_removed(store: &impl Store) {
    assert!(store.add_token(token("ci", Role::Read), None).await.unwrap());
    assert!(!store.add_token(token("ci", Role::Admin), None).await.unwrap());
    assert!(!store.remove_token("other".into(), None).await.unwrap());
    assert_eq!(store.tokens().await.unwrap(), [token("ci", Role::Read)]);

    assert!(store.remove_token("ci".into(), None).await.unwrap());

    assert_eq!(store.tokens().await.unwrap(), []);
    assert!(store.add_token(token("ci", Role::Admin), None).await.unwrap());
}

contract!(tokens_are_listed_by_name, a_name_is_taken_until_its_token_is_removed);
