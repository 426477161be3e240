//! Functions from which tests build graphs and loops.

#![expect(clippy::too_many_arguments, reason = "a handler declares each thing that it reads as a parameter")]

use eddy_sdk::serde_json::Value as JsonValue;

macro_rules! data_type {
    ($definition:item) => {
        #[eddy_sdk::data]
        $definition
    };
}

mod logic;

#[eddy_sdk::plugin]
mod graphs {
    use crate::logic::{self, Accumulator, Context, DigestInput, DigestState, Event, Failure, Settings, TimerChange};

    type Events = Vec<Event>;

    fn raise_failure<T>(result: std::result::Result<T, Failure>) -> Result<T> {
        result.map_err(|failure| match failure {
            Failure::Error => "injected error".into(),
            Failure::Trap => panic!("injected trap"),
        })
    }

    fn build_context<'a>(key: &'a str, time: Option<Timestamp>, settings: &'a Settings) -> Context<'a> {
        Context { key, time: time.map(Timestamp::unix_micros), settings }
    }

    #[convert]
    fn mix(
        event: Event,
        #[key] key: &str,
        #[time] time: Option<Timestamp>,
        #[config] settings: &Settings,
    ) -> Result<Events> {
        raise_failure(logic::mix_event(&event, build_context(key, time, settings)))
    }

    #[convert]
    fn recover(record: Json) -> Event {
        logic::recover_event(&record)
    }

    #[convert]
    fn set_key(event: Event) -> Keyed<Event> {
        Keyed::new(logic::compute_key(&event), event)
    }

    #[convert]
    fn set_time(event: Event) -> Timed<Event> {
        Timed::new(Timestamp::from_unix_micros(logic::compute_time(&event)), event)
    }

    #[ports]
    enum Routed {
        #[main]
        Main(Event),
        Side(Event),
    }

    #[convert]
    fn route(event: Event) -> Routed {
        if logic::is_side_output(&event) { Routed::Side(event) } else { Routed::Main(event) }
    }

    #[trigger]
    fn is_selected(event: &Event, #[config] settings: &Settings) -> Result<bool> {
        raise_failure(logic::is_selected(event, settings))
    }

    #[data]
    struct RemoteMix {
        request_count: u32,
    }

    /// Gives the outputs of `mix`, after zero to two requests to a service that echoes the last path segment.
    #[lookup]
    impl RemoteMix {
        fn request(
            &mut self,
            event: Event,
            #[key] key: &str,
            #[time] time: Option<Timestamp>,
            #[config] settings: &Settings,
        ) -> Result<Next<Events>> {
            let hash = logic::hash_record(event.value, build_context(key, time, settings));
            self.reply(event, hash, settings)
        }

        fn reply(&mut self, event: Event, hash: u32, #[config] settings: &Settings) -> Result<Next<Events>> {
            if self.request_count == [0, 1, 1, 1, 1, 1, 2][hash as usize % 7] {
                return raise_failure(logic::generate_outputs(&event, hash, settings)).map(Next::Done);
            }
            self.request_count += 1;
            Ok(Next::Ask(Request::get("/").segment(&hash.to_string())))
        }
    }

    type Entries = MapState<u32, u32>;

    impl logic::EntryMap for Entries {
        fn get_entry(&self, key: u32) -> Option<u32> {
            self.get(&key)
        }

        fn put_entry(&mut self, key: u32, value: u32) -> bool {
            self.insert(&key, &value)
        }

        fn remove_entry(&mut self, key: u32) -> bool {
            self.remove(&key)
        }

        fn scan_entries(&self, keys: std::ops::Range<u32>) -> impl DoubleEndedIterator<Item = (u32, u32)> {
            self.range(keys)
        }

        fn count_entries(&self) -> u32 {
            self.len() as u32
        }

        fn clear_entries(&mut self) {
            self.clear();
        }
    }

    #[data]
    struct Digest {
        state: DigestState,
    }

    /// Has no timers and no broadcast state, so its loop can be chained.
    #[process]
    impl Digest {
        fn record(
            &mut self,
            event: Event,
            #[key] key: &str,
            #[state] entries: &mut Entries,
            #[config] settings: &Settings,
        ) -> Result<Events> {
            raise_failure(
                self.state.handle_input(DigestInput::Record(event), 0, entries, build_context(key, None, settings)).0,
            )
        }

        fn control(
            &mut self,
            event: Event,
            #[key] key: &str,
            #[state] entries: &mut Entries,
            #[config] settings: &Settings,
        ) -> Result<Events> {
            raise_failure(
                self.state.handle_input(DigestInput::Control(event), 0, entries, build_context(key, None, settings)).0,
            )
        }
    }

    #[data]
    struct SharedDigest {
        state: DigestState,
    }

    /// `digest` with broadcast state.
    #[process]
    impl SharedDigest {
        fn record(
            &mut self,
            event: Event,
            #[key] key: &str,
            #[shared] shared: &u32,
            #[state] entries: &mut Entries,
            #[config] settings: &Settings,
        ) -> Result<Events> {
            raise_failure(
                self.state
                    .handle_input(DigestInput::Record(event), *shared, entries, build_context(key, None, settings))
                    .0,
            )
        }

        fn control(
            &mut self,
            event: Event,
            #[key] key: &str,
            #[shared] shared: &u32,
            #[state] entries: &mut Entries,
            #[config] settings: &Settings,
        ) -> Result<Events> {
            raise_failure(
                self.state
                    .handle_input(DigestInput::Control(event), *shared, entries, build_context(key, None, settings))
                    .0,
            )
        }

        #[broadcast]
        fn broadcast(event: Event, #[shared] shared: &mut u32, #[config] settings: &Settings) -> Result<()> {
            raise_failure(logic::update_shared_state(shared, &event, settings))
        }
    }

    #[data]
    struct TimerDigest {
        state: DigestState,
    }

    /// `digest` with broadcast state and timers.
    #[process]
    impl TimerDigest {
        fn record(
            &mut self,
            event: Event,
            #[key] key: &str,
            #[time] time: Option<Timestamp>,
            #[shared] shared: &u32,
            #[timers] timers: &mut Timers,
            #[state] entries: &mut Entries,
            #[config] settings: &Settings,
        ) -> Result<Events> {
            self.handle_input(DigestInput::Record(event), *shared, entries, build_context(key, time, settings), timers)
        }

        fn control(
            &mut self,
            event: Event,
            #[key] key: &str,
            #[time] time: Option<Timestamp>,
            #[shared] shared: &u32,
            #[timers] timers: &mut Timers,
            #[state] entries: &mut Entries,
            #[config] settings: &Settings,
        ) -> Result<Events> {
            self.handle_input(DigestInput::Control(event), *shared, entries, build_context(key, time, settings), timers)
        }

        fn timer(
            &mut self,
            timer: Timer,
            #[key] key: &str,
            #[shared] shared: &u32,
            #[timers] timers: &mut Timers,
            #[state] entries: &mut Entries,
            #[config] settings: &Settings,
        ) -> Result<Events> {
            self.handle_input(
                DigestInput::Timer,
                *shared,
                entries,
                build_context(key, Some(timer.at), settings),
                timers,
            )
        }

        #[broadcast]
        fn broadcast(event: Event, #[shared] shared: &mut u32, #[config] settings: &Settings) -> Result<()> {
            raise_failure(logic::update_shared_state(shared, &event, settings))
        }

        fn handle_input(
            &mut self,
            input: DigestInput,
            shared: u32,
            entries: &mut Entries,
            context: Context,
            timers: &mut Timers,
        ) -> Result<Events> {
            let (outputs, timer_changes) = self.state.handle_input(input, shared, entries, context);
            let clock = if context.settings.uses_wall_clock { Clock::Wall } else { Clock::Event };
            for change in timer_changes {
                match change {
                    TimerChange::Set(time) => timers.set(clock, Timestamp::from_unix_micros(time)),
                    TimerChange::Cancel(time) => timers.cancel(clock, Timestamp::from_unix_micros(time)),
                }
            }
            raise_failure(outputs)
        }
    }

    #[aggregate(name = "checksum")]
    impl Accumulator {
        fn add(
            &mut self,
            event: Event,
            #[key] key: &str,
            #[time] time: Option<Timestamp>,
            #[config] settings: &Settings,
        ) -> Result<()> {
            self.merge_with(&raise_failure(Self::from_event(&event, build_context(key, time, settings)))?);
            Ok(())
        }

        fn merge(&mut self, later: Self) {
            self.merge_with(&later);
        }

        fn finish(
            self,
            #[key] key: &str,
            #[window] window: Option<Window>,
            #[config] settings: &Settings,
        ) -> Result<Events> {
            let bounds = window.map(|window| (window.start.unix_micros(), window.end.unix_micros()));
            raise_failure(self.compute_results(key, bounds, settings))
        }
    }

    #[data]
    struct Token {
        id: u64,
        /// The laps that it has yet to go.
        laps: u32,
        #[default(1)]
        copies: u32,
    }

    #[data]
    struct Counter {
        visits: u64,
    }

    /// Counts the tokens that visit a key, and passes each on.
    #[process]
    impl Counter {
        fn record(&mut self, token: Token) -> Token {
            self.visits += 1;
            token
        }

        fn control(&mut self, token: Token) -> Token {
            self.record(token)
        }
    }

    #[trigger]
    fn has_laps(token: &Token) -> bool {
        token.laps > 0
    }

    #[convert]
    fn lap(token: Token) -> Vec<Token> {
        vec![Token { laps: token.laps - 1, ..token }; token.copies as usize]
    }

    /// Sends a token round to another key.
    #[convert]
    fn hop(token: Token) -> Keyed<Token> {
        Keyed::new(((token.id + u64::from(token.laps)) % 97).to_string(), Token { laps: token.laps - 1, ..token })
    }

    #[convert]
    fn finished(token: Token) -> Option<Token> {
        (token.laps == 0).then_some(token)
    }

    #[data]
    struct Tally {
        count: u64,
    }

    #[aggregate]
    impl Tally {
        fn add(&mut self, _: Json) {
            self.count += 1;
        }

        fn merge(&mut self, later: Self) {
            self.count += later.count;
        }

        fn finish(self) -> Self {
            self
        }
    }

    #[data]
    struct Reordered {
        #[default("new".to_owned())]
        note: String,
        visits: u64,
    }

    /// `counter`, upgraded: its state has gained a field, in front.
    #[process]
    impl Reordered {
        fn record(&mut self, _: Token) -> Self {
            self.visits += 1;
            self.clone()
        }
    }

    #[data]
    struct Retyped {
        visits: String,
    }

    /// `counter`, with a state that the old one cannot become.
    #[process]
    impl Retyped {
        fn record(&mut self, token: Token) -> Token {
            self.visits.push('x');
            token
        }
    }
}
