//! Pairs of functions whose state types differ by a renamed or removed field, and conversions between them.

#[eddy_sdk::plugin]
mod migrations {
    #[data]
    struct Payment {
        amount: u64,
    }

    #[data]
    struct OldStats {
        #[default(0)]
        n: u64,
    }

    #[data]
    struct OldFee {
        #[default(0)]
        cents: u64,
    }

    #[data]
    struct OldAccount {
        #[default(0)]
        total: u64,
        stats: OldStats,
        #[default(0)]
        last_amount: u64,
    }

    #[process]
    impl OldAccount {
        fn record(&mut self, payment: Payment, #[shared] fee: &OldFee) -> Vec<u64> {
            (self.total, self.last_amount) = (self.total + payment.amount, payment.amount);
            self.stats.n += 1;
            vec![self.total, self.stats.n, fee.cents]
        }

        #[broadcast]
        fn set_fee(payment: Payment, #[shared] fee: &mut OldFee) {
            fee.cents = payment.amount;
        }
    }

    #[data]
    struct NewStats {
        #[default(0)]
        count: u64,
    }

    #[data]
    struct NewFee {
        #[default(0)]
        fee_cents: u64,
    }

    #[data]
    struct NewAccount {
        stats: NewStats,
        #[default(0)]
        sum: u64,
    }

    #[process]
    impl NewAccount {
        fn record(&mut self, payment: Payment, #[shared] fee: &NewFee) -> Vec<u64> {
            self.sum += payment.amount;
            self.stats.count += 1;
            vec![self.sum, self.stats.count, fee.fee_cents]
        }

        #[broadcast]
        fn set_fee(payment: Payment, #[shared] fee: &mut NewFee) {
            fee.fee_cents = payment.amount;
        }
    }

    /// Deducts the last payment, which no rule for single fields can do.
    #[convert]
    fn reverse_last_payment(old: OldAccount) -> NewAccount {
        NewAccount { stats: NewStats { count: old.stats.n - 1 }, sum: old.total - old.last_amount }
    }

    /// Changes the unit, and not the type.
    #[convert]
    fn convert_to_cents(account: NewAccount) -> Result<NewAccount, String> {
        Ok(NewAccount { sum: account.sum.checked_mul(100).ok_or("the sum is too large")?, ..account })
    }

    #[convert]
    fn double_sum(old: OldSum) -> NewSum {
        NewSum { sum: 2 * old.total }
    }

    #[data]
    struct OldSum {
        #[default(0)]
        total: u64,
    }

    #[aggregate]
    impl OldSum {
        fn add(&mut self, payment: Payment) {
            self.total += payment.amount;
        }

        fn merge(&mut self, later: Self) {
            self.total += later.total;
        }

        fn finish(self) -> u64 {
            self.total
        }
    }

    #[data]
    struct NewSum {
        #[default(0)]
        sum: u64,
    }

    #[aggregate]
    impl NewSum {
        fn add(&mut self, payment: Payment) {
            self.sum += payment.amount;
        }

        fn merge(&mut self, later: Self) {
            self.sum += later.sum;
        }

        fn finish(self) -> u64 {
            self.sum
        }
    }

    #[data]
    struct OldCollections;

    #[process]
    impl OldCollections {
        fn record(
            payment: Payment,
            #[state] stats: &mut MapState<u32, OldStats>,
            #[state] seen: &mut SetState<u64>,
            #[state] amounts: &mut ListState<u32>,
        ) -> u64 {
            seen.insert(&payment.amount);
            amounts.push_back(&(payment.amount as u32));
            stats.update(&(payment.amount as u32), |stats| stats.n += 1).n
        }
    }

    #[data]
    struct NewCollections;

    #[process]
    impl NewCollections {
        fn record(
            payment: Payment,
            #[state] history: &mut ListState<f64>,
            #[state] stats: &mut MapState<u64, NewStats>,
        ) -> u64 {
            history.push_back(&(payment.amount as f64));
            stats.update(&payment.amount, |stats| stats.count += 1).count
        }
    }

    #[data]
    struct SignedCollections;

    #[process]
    impl SignedCollections {
        fn record(
            _: Payment,
            #[state]
            #[rename("stats")]
            _stats: &mut SetState<u32>,
            #[state]
            #[rename("seen")]
            _seen: &mut SetState<i64>,
        ) -> u64 {
            0
        }
    }
}
