//! Makes whatever request a record spells out, for tests of lookups.

#[eddy_sdk::plugin]
mod asker {
    #[data]
    struct Ask {
        seq: u64,
        #[default("GET".to_owned())]
        method: String,
        #[default(String::new())]
        path: String,
        /// A name and a value.
        header: Option<Vec<String>>,
        arguments: Option<Vec<Option<String>>>,
        body: Option<String>,
    }

    #[data]
    struct Got {
        seq: u64,
        got: String,
        /// For `regulator.stats`.
        value: f64,
    }

    fn ask(ask: &Ask, path: &str) -> Request {
        let request = Request::http(&ask.method, path).body(ask.body.clone().unwrap_or_default());
        let request = ask.header.iter().fold(request, |request, pair| request.header(&pair[0], &pair[1]));
        ask.arguments.iter().flatten().fold(request, |request, text| request.raw_argument(text.clone().map(Into::into)))
    }

    fn got(ask: &Ask, got: &str) -> Got {
        Got { seq: ask.seq, got: got.to_owned(), value: 1.0 }
    }

    /// A reply of "next:PATH" asks for that path.
    fn follow(asked: &Ask, body: Option<String>) -> Next<Got> {
        let body = body.as_deref().unwrap_or("missing");
        body.strip_prefix("next:").map_or_else(|| Next::Done(got(asked, body)), |path| Next::Ask(ask(asked, path)))
    }

    #[data]
    struct Strict;

    /// It has no fallback.
    #[lookup]
    impl Strict {
        fn request(asked: Ask) -> Request {
            ask(&asked, &asked.path)
        }

        fn reply(asked: Ask, body: Option<String>) -> Next<Got> {
            follow(&asked, body)
        }
    }

    #[data]
    struct Lenient;

    #[lookup]
    impl Lenient {
        fn request(asked: Ask) -> Request {
            ask(&asked, &asked.path)
        }

        fn reply(asked: Ask, body: Option<String>) -> Next<Got> {
            follow(&asked, body)
        }

        fn timeout(asked: Ask) -> Got {
            got(&asked, "timeout")
        }

        fn failure(asked: Ask, cause: &str) -> Got {
            got(&asked, &format!("failure: {cause}"))
        }
    }

    #[data]
    struct Circle {
        laps: u64,
    }

    /// Sends each record round a loop five times, to `/SEQ/LAP`.
    #[process]
    impl Circle {
        fn record(&mut self, asked: Ask) -> Ask {
            Ask { path: format!("/{}/{}", asked.seq, self.laps), ..asked }
        }

        fn control(&mut self, got: Got) -> Option<Ask> {
            self.laps += 1;
            let (method, path) = ("GET".to_owned(), format!("/{}/{}", got.seq, self.laps));
            (self.laps < 5).then_some(Ask { seq: got.seq, method, path, header: None, arguments: None, body: None })
        }
    }
}
