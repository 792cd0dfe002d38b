// Samples a Python process at regular steps of its CPU time, for cores.py. Linux sends each signal to the thread that
// is running, so the handler can see whether that thread holds the GIL, and how much CPU time it has used.
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <time.h>

int PyGILState_Check(void);

atomic_long samples_with_gil, busiest_nanoseconds;
static __thread __attribute__((tls_model("initial-exec"))) long nanoseconds_before_start;

static long thread_nanoseconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * 1000000000L + used.tv_nsec;
}

void note_this_thread(void) {
    long used = thread_nanoseconds() - nanoseconds_before_start, most = busiest_nanoseconds;
    while (used > most && !atomic_compare_exchange_weak(&busiest_nanoseconds, &most, used)) continue;
}

static void sample(int signal_number) {
    samples_with_gil += PyGILState_Check();
    note_this_thread();
}

// Starts sampling at this interval. With 0, it stops.
void sample_every(long microseconds) {
    if (microseconds) nanoseconds_before_start = thread_nanoseconds();
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = sample, .sa_flags = SA_RESTART}, 0);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, microseconds}, {0, microseconds}}, 0);
}
