//! Adaptive rate limiting: sheds a tenant's traffic while its requests are failing.

#[eddy_sdk::plugin]
mod limiter {
    #[data]
    struct Hit {
        tenant: String,
        status: u16,
    }

    #[data]
    struct Decision {
        tenant: String,
        status: u16,
        admitted: bool,
        share: f64,
    }

    /// An operator's word on a tenant. With no share, the loop takes over again.
    #[data]
    struct Pin {
        share: Option<f64>,
    }

    #[data]
    struct Admit {
        #[default(1.0)]
        share: f64,
        pinned: Option<f64>,
        credit: f64,
    }

    /// Admits a share of each tenant's requests, evenly spaced.
    #[process]
    impl Admit {
        fn record(&mut self, hit: Hit) -> Decision {
            let share = self.pinned.unwrap_or(self.share);
            self.credit += share;
            let admitted = self.credit >= 1.0;
            self.credit -= f64::from(admitted);
            Decision { tenant: hit.tenant, status: hit.status, admitted, share }
        }

        #[control]
        fn throttle(&mut self, share: f64) {
            self.share = share;
        }

        #[control]
        fn pin(&mut self, pin: Pin) {
            self.pinned = pin.share.map(|share| share.clamp(0.0, 1.0));
        }
    }

    #[data]
    struct Health {
        requests: u32,
        admitted: u32,
        errors: u32,
        share: f64,
    }

    #[data]
    struct Report {
        tenant: String,
        start: Timestamp,
        requests: u32,
        admitted: u32,
        errors: u32,
        share: f64,
    }

    /// Counts a tenant's requests, and the server errors among those that were admitted.
    #[aggregate]
    impl Health {
        fn add(&mut self, decision: Decision) {
            let errors = u32::from(decision.admitted && decision.status >= 500);
            self.merge(Self { requests: 1, admitted: decision.admitted.into(), errors, share: decision.share });
        }

        fn merge(&mut self, later: Self) {
            self.requests += later.requests;
            self.admitted += later.admitted;
            self.errors += later.errors;
            if later.requests > 0 {
                self.share = later.share;
            }
        }

        fn finish(self, #[key] tenant: String, #[window] window: Window) -> Report {
            let Self { requests, admitted, errors, share } = self;
            Report { tenant, start: window.start, requests, admitted, errors, share }
        }
    }

    /// Halves the share when too many requests fail, down to an eighth, and gives back a quarter when they do not.
    #[convert]
    fn next_share(report: &Report, #[config] max_error_rate: f64) -> f64 {
        let is_failing = f64::from(report.errors) > max_error_rate * f64::from(report.admitted);
        if is_failing { (report.share / 2.0).max(0.125) } else { (report.share + 0.25).min(1.0) }
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn a_pin_outranks_the_loop() {
            let mut state = Admit::default();
            let admitted = |state: &mut Admit| (0..8).filter(|_| state.record(Hit::default()).admitted).count();
            state.throttle(0.25);
            assert_eq!(admitted(&mut state), 2);
            state.pin(Pin { share: Some(0.5) });
            assert_eq!(admitted(&mut state), 4);
        }
    }
}
