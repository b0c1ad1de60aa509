//! Passes on the events of one watch, until it ends or a fault ends it.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, sleep};

use anyhow::{Result, bail};
use serde_json::json;
use ureq::Body;

use super::Shared;
use super::fault::Fault;
use super::wire::{self, Request};

pub enum Message {
    Event(String),
    End,
    Broken,
    Fault(Fault),
}

pub fn stream(shared: &Shared, client: &TcpStream, request: &Request, body: Body, fault: Option<Fault>) -> Result<()> {
    wire::start_stream(client)?;
    let (sender, inbox) = channel();
    if let Some(fault) = fault {
        sender.send(Message::Fault(fault)).ok();
    }
    let id = shared.state.lock().open_watch(request, sender.clone());
    thread::spawn(move || read_events(body, &sender));
    let outcome = deliver(shared, client, request, &inbox);
    shared.state.lock().close_watch(id);
    outcome
}

fn read_events(body: Body, sender: &Sender<Message>) {
    for line in BufReader::new(body.into_reader()).lines() {
        let is_broken = line.is_err();
        if sender.send(line.map_or(Message::Broken, Message::Event)).is_err() || is_broken {
            return;
        }
    }
    sender.send(Message::End).ok();
}

fn deliver(shared: &Shared, client: &TcpStream, request: &Request, inbox: &Receiver<Message>) -> Result<()> {
    let hold = |wait: &dyn Fn()| {
        shared.state.lock().held_watches += 1;
        wait();
        shared.state.lock().held_watches -= 1;
    };
    loop {
        let message = inbox.recv()?;
        if let Message::Fault(fault) = message {
            shared.state.lock().note_fired(fault, request);
        }
        match message {
            Message::Event(event) => {
                if event.starts_with(r#"{"type":"ERROR""#) {
                    shared.state.lock().note_failure(request);
                }
                wire::send_chunk(client, &format!("{event}\n"))?;
            }
            Message::End => break,
            Message::Fault(Fault::WatchLag(delay)) => hold(&|| sleep(delay)),
            Message::Fault(Fault::WatchStall) => {
                hold(&|| wire::await_hang_up(client));
                bail!("the client gave up");
            }
            Message::Fault(Fault::WatchExpiry) => {
                let event = json!({"type": "ERROR", "object": wire::status(410, "Expired")});
                wire::send_chunk(client, &format!("{event}\n"))?;
                break;
            }
            Message::Fault(_) | Message::Broken => bail!("the watch broke"),
        }
    }
    Ok(wire::send_chunk(client, "")?)
}
