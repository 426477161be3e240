//! Keeps each sensor's readings in a band, by feeding back a factor that scales the next one.

#[eddy_sdk::plugin]
mod regulator {
    #[data]
    struct Reading {
        id: String,
        seq: u64,
        value: f64,
    }

    #[data]
    struct Adjusted {
        id: String,
        seq: u64,
        value: f64,
        factor: f64,
    }

    #[data]
    struct Adjust {
        #[default(1.0)]
        factor: f64,
    }

    /// Scales a reading by its sensor's factor. A control sets the factor.
    #[process]
    impl Adjust {
        fn record(&mut self, reading: Reading) -> Adjusted {
            Adjusted { id: reading.id, seq: reading.seq, value: reading.value * self.factor, factor: self.factor }
        }

        fn control(&mut self, factor: f64) {
            self.factor = factor;
        }
    }

    /// Fires above the band, or below it while the sensor is being held back.
    #[trigger]
    fn out_of_band(adjusted: &Adjusted, #[config] low: f64, #[config] high: f64) -> bool {
        adjusted.value > high || (adjusted.value < low && adjusted.factor < 1.0)
    }

    /// Gives the next factor: a tenth lower above the band, and otherwise a tenth higher, up to 1.
    #[convert]
    fn to_control(adjusted: &Adjusted, #[config] high: f64) -> f64 {
        if adjusted.value > high { adjusted.factor * 0.9 } else { (adjusted.factor * 1.1).min(1.0) }
    }

    #[data]
    struct TimedReading {
        id: String,
        ts: i64,
        value: f64,
    }

    #[data]
    struct Row {
        sensor: String,
        at: i64,
        kpa: f64,
    }

    /// Gives a reading the column names of a table.
    #[convert]
    fn to_row(reading: TimedReading) -> Row {
        Row { sensor: reading.id, at: reading.ts, kpa: reading.value }
    }

    #[data]
    struct Level {
        value: f64,
    }

    #[data]
    struct Stats {
        count: u64,
        max: f64,
    }

    #[data]
    struct Summary {
        id: String,
        /// Unix milliseconds.
        start: i64,
        count: u64,
        max: f64,
    }

    /// Counts a sensor's readings in a window, and finds the highest.
    #[aggregate]
    impl Stats {
        fn add(&mut self, level: Level) {
            self.merge(Self { count: 1, max: level.value });
        }

        fn merge(&mut self, later: Self) {
            if later.count > 0 && (self.count == 0 || later.max > self.max) {
                self.max = later.max;
            }
            self.count += later.count;
        }

        fn finish(self, #[key] id: String, #[window] window: Window) -> Summary {
            Summary { id, start: window.start.unix_millis(), count: self.count, max: self.max }
        }
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn a_high_reading_scales_the_next() {
            let mut state = Adjust::default();
            let outputs = [50.0, 150.0, 80.0].map(|value| {
                let adjusted = state.record(Reading { value, ..Reading::default() });
                if out_of_band(&adjusted, 40.0, 100.0) {
                    state.control(to_control(&adjusted, 100.0));
                }
                adjusted.value
            });
            assert_eq!(outputs, [50.0, 150.0, 72.0]);
        }

        #[test]
        fn the_factor_recovers_to_one_and_no_further() {
            let low = Adjusted { value: 10.0, factor: 0.95, ..Adjusted::default() };
            assert!(out_of_band(&low, 40.0, 100.0));
            assert_eq!(to_control(&low, 100.0), 1.0);
            assert!(!out_of_band(&Adjusted { factor: 1.0, ..low }, 40.0, 100.0));
        }

        #[test]
        fn the_maximum_may_be_negative() {
            let mut stats = Stats::default();
            stats.add(Level { value: -5.0 });
            stats.merge(Stats::default());
            stats.add(Level { value: -7.0 });
            assert_eq!(stats, Stats { count: 2, max: -5.0 });
        }
    }
}
