//go:build !wasip1

package eddy

import "log"

// In a native test there is no host.
func hostLog(_ level, message string) { log.Print(message) }

func openHostStore(uint32) (entryStore, *uint32) { return new(memoryStore), new(uint32) }
