package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

type usage struct {
	serverCPU, ownCPU time.Duration
	memory            int
}

// usageOf reads Linux's clocks of user and system time, which count all of a process's threads.
func usageOf(pid int) (usage, error) {
	var server, own unix.Timespec
	var size, resident int
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err == nil {
		_, err = fmt.Sscan(string(statm), &size, &resident)
	}
	err = errors.Join(err,
		unix.ClockGettime(int32(^pid<<3|2), &server), // as clock_getcpuclockid(3) makes the id
		unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &own))
	return usage{time.Duration(server.Nano()), time.Duration(own.Nano()), resident * os.Getpagesize()}, err
}
