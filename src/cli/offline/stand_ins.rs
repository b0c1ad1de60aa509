//! Answers that a test gives in place of a service, the API server or a `GlobalContextEntry`.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use crate::{
    api::{object::items, selection::Selection},
    message::draft,
    policy::{Read, Service, Unavailable},
};

#[derive(Clone, Default)]
pub struct StandIns {
    pub replies: Vec<Reply>,
    /// The data of each `GlobalContextEntry`.
    pub globals: BTreeMap<String, Value>,
    /// The variables of the rule that is being run, by name.
    pub variables: Value,
}

#[derive(Clone)]
pub struct Reply {
    pub address: Address,
    /// `None` is for either method.
    pub posts: Option<bool>,
    pub status: u16,
    pub body: Value,
}

#[derive(Clone)]
pub enum Address {
    Service(String),
    /// On the API server. `read` is what a GET of it comes to.
    Path {
        text: String,
        read: Option<Read>,
    },
}

impl Reply {
    fn is_for(&self, read: &Read) -> bool {
        let posts = matches!(read, Read::Call(call) if call.body.is_some());
        let is_there = match (&self.address, read) {
            (Address::Service(url), Read::Call(call)) => {
                call.service.is_some() && call.url.trim_end_matches('/') == url.trim_end_matches('/')
            }
            (Address::Path { read: Some(Read::Objects(ours)), .. }, Read::Objects(asked)) => {
                *ours == Selection { parts: Arc::default(), ..asked.clone() }
            }
            (Address::Path { text, read }, Read::Call(call)) if call.service.is_none() => {
                call.url.trim_end_matches('?') == text || matches!(read, Some(Read::Call(ours)) if ours.url == call.url)
            }
            _ => false,
        };
        is_there && self.posts.is_none_or(|its| its == posts)
    }
}

impl StandIns {
    /// A reply that names the method goes before one that does not.
    pub fn answer(&self, read: &Read) -> Option<Result<Vec<Value>, Unavailable>> {
        let Reply { status, body, .. } =
            self.replies.iter().filter(|reply| reply.is_for(read)).max_by_key(|reply| reply.posts.is_some())?;
        Some(match (read, status) {
            (Read::Call(call), _) if call.service.is_some() => Ok(Service::reply(*status, body.to_string())),
            (Read::Objects(list), 200..300) if list.name.is_empty() => Ok(items(&body["items"]).to_vec()),
            (_, 200..300) => Ok(vec![body.clone()]),
            (_, 404) => Ok(Vec::new()),
            _ => Err(Unavailable::Failed(draft!["the API server answered with status ", usize::from(*status)])),
        })
    }
}
