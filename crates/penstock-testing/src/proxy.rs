//! Passes connections on to a port on loopback, and cuts them where it is told to.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

/// What becomes of a request and its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    /// The server never gets it.
    Before,
    /// The server gets it, and its reply is lost.
    After,
    /// The client is cut off, and the server gets it at [`Proxy::deliver_late`].
    Late,
}

type Rule = Box<dyn FnMut(&str) -> Option<Cut> + Send>;

#[derive(Default)]
struct Shared {
    rule: Mutex<Option<Rule>>,
    late: Mutex<Vec<(TcpStream, Vec<u8>)>>,
    cuts: AtomicUsize,
}

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn to(port: u16) -> Self {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Shared>::default());
        let proxy = Self { port: listener.local_addr().unwrap().port(), shared: shared.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (Ok(server), shared) = (TcpStream::connect(("127.0.0.1", port)), shared.clone()) else { continue };
                std::thread::spawn(move || relay(client, server, &shared));
            }
        });
        proxy
    }

    /// The rule sees what a client sends, as text.
    pub fn cut(&self, rule: impl FnMut(&str) -> Option<Cut> + Send + 'static) {
        *self.shared.rule.lock() = Some(Box::new(rule));
    }

    /// Cuts the next request that has this text in it.
    pub fn cut_once(&self, text: &'static str, cut: Cut) {
        let mut cut = Some(cut);
        self.cut(move |request| cut.take_if(|_| request.contains(text)));
    }

    pub fn cuts(&self) -> usize {
        self.shared.cuts.load(SeqCst)
    }

    pub fn deliver_late(&self) {
        for (mut server, request) in self.shared.late.lock().drain(..) {
            _ = server.write_all(&request).and_then(|()| server.shutdown(Shutdown::Write));
        }
    }
}

fn relay(mut client: TcpStream, mut server: TcpStream, shared: &Shared) -> std::io::Result<()> {
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut from, mut to, is_doomed) = (server.try_clone()?, client.try_clone()?, Arc::new(AtomicBool::new(false)));
    let loses_reply = is_doomed.clone();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(size @ 1..) = from.read(&mut buffer) {
            if loses_reply.load(SeqCst) || to.write_all(&buffer[..size]).is_err() {
                break;
            }
        }
        _ = (to.shutdown(Shutdown::Both), from.shutdown(Shutdown::Both));
    });
    let mut buffer = vec![0; 1 << 20];
    while let Ok(size @ 1..) = client.read(&mut buffer) {
        let request = &buffer[..size];
        let cut = shared.rule.lock().as_mut().and_then(|rule| rule(&String::from_utf8_lossy(request)));
        shared.cuts.fetch_add(cut.is_some().into(), SeqCst);
        match cut {
            Some(Cut::Before) => break,
            Some(Cut::Late) => {
                shared.late.lock().push((server, request.to_vec()));
                return client.shutdown(Shutdown::Both);
            }
            Some(Cut::After) => is_doomed.store(true, SeqCst),
            None => {}
        }
        server.write_all(request)?;
    }
    client.shutdown(Shutdown::Both).and(server.shutdown(Shutdown::Both))
}
