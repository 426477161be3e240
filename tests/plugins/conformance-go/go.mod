module conformance-go

go 1.24

require eddy v0.0.0

replace eddy => ../../../guest-sdk/go
