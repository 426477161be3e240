package eddy

import "fmt"

type level uint32

const (
	debugLevel level = iota
	infoLevel
	warnLevel
	errorLevel
)

// LogDebug writes to the job's log, with the arguments of fmt.Printf.
func LogDebug(format string, args ...any) { hostLog(debugLevel, fmt.Sprintf(format, args...)) }

// LogInfo writes to the job's log, with the arguments of fmt.Printf.
func LogInfo(format string, args ...any) { hostLog(infoLevel, fmt.Sprintf(format, args...)) }

// LogWarn writes to the job's log, with the arguments of fmt.Printf.
func LogWarn(format string, args ...any) { hostLog(warnLevel, fmt.Sprintf(format, args...)) }

// LogError writes to the job's log, with the arguments of fmt.Printf.
func LogError(format string, args ...any) { hostLog(errorLevel, fmt.Sprintf(format, args...)) }
