// The threads that help with a kernel's parallel loops. Neither runtime lends its own.
#pragma once

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include <atomic>

#include "tfkit/host/support.h"

namespace tk::host {

// Set where there is a Ctrl-C to watch for, which is never in an exported library.
inline tk_stop* stop_requests = nullptr;
inline constexpr int kFailedJob = 4;  // added to its attention while such a job winds down

inline int processor_count() {
#ifdef __linux__
  if (cpu_set_t allowed; !sched_getaffinity(0, sizeof allowed, &allowed)) return CPU_COUNT(&allowed);
#endif
  return sysconf(_SC_NPROCESSORS_ONLN);
}

// The new thread takes no signal that is meant for the program's own threads.
inline bool start_thread(void* (*body)(void*)) {
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  pthread_t thread;
  const bool started = !pthread_create(&thread, nullptr, body, nullptr);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (started) pthread_detach(thread);
  return started;
}

// One loop. Its parts are handed out in order, so all that come before a failed one still run.
struct Job {
  int (*run)(void*, int32_t);
  void* data;
  std::atomic<int> end;  // the number of parts, or else the first that failed
  int free_seats;
  std::atomic<int> next{0};
  std::atomic<bool> failed{false};
  int helpers = 0;
  Job* other = nullptr;
  fenv_t arithmetic{};  // TensorFlow's threads flush denormals to zero, so their helpers must

  // What this thread is working on.
  struct Part {
    Job* job;
    int number;
    bool is_helper;
    bool is_abandoned() const { return job && number > job->end; }
  };
  static inline thread_local Part current{};

  void work(bool is_helper) {
    for (int number; (number = next++) < end;) {
      current = {this, number, is_helper};
      const int code = run(data, number);
      if (code) end_at(code == TK_CANCELLED && !current.is_abandoned() ? -1 : number);
    }
    current = {};
  }

  void end_at(int number) {
    for (int old = end; number < old && !end.compare_exchange_weak(old, number);) {}
    if (!failed.exchange(true)) call_attention(kFailedJob);
  }

  static void call_attention(int change) {
    if (stop_requests) __atomic_fetch_add(&stop_requests->attention, change, __ATOMIC_SEQ_CST);
  }
};

class Pool {
 public:
  // Runs the job on this thread and on as many helpers as it has seats.
  void run(Job& job, tk_context& context) {
    static const int renews_after_fork = pthread_atfork(nullptr, nullptr, [] { new (&shared) Pool; });
    (void)renews_after_fork;
    fegetenv(&job.arithmetic);
    const int seats = job.free_seats;
    pthread_mutex_lock(&lock_);
    job.other = std::exchange(jobs_, &job);
    while (threads_ < seats && start_thread(help)) threads_++;
    pthread_mutex_unlock(&lock_);
    for (int k = 0; k < seats; k++) pthread_cond_signal(&posted_);

    job.work(false);

    pthread_mutex_lock(&lock_);
    Job** link = &jobs_;
    while (*link != &job) link = &(*link)->other;
    *link = job.other;
    while (job.helpers) wait_for_helpers(job, context);
    pthread_mutex_unlock(&lock_);
    if (job.failed) Job::call_attention(-kFailedJob);
  }

  static Pool shared;

 private:
  void wait_for_helpers(Job& job, tk_context& context) {
    timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    if ((until.tv_nsec += 10'000'000) >= 1'000'000'000) until.tv_sec++, until.tv_nsec -= 1'000'000'000;
    if (!pthread_cond_timedwait(&left_, &lock_, &until) || !stop_requests || job.end < 0) return;
    pthread_mutex_unlock(&lock_);
    if (const char* reason = stop_requests->check(false)) {
      context.fail(&context, TK_CANCELLED, reason);
      job.end_at(-1);
    }
    pthread_mutex_lock(&lock_);
  }

  static void* help(void*) {
    Pool& pool = shared;
    for (pthread_mutex_lock(&pool.lock_);;) {
      Job* job = pool.jobs_;
      while (job && !job->free_seats) job = job->other;
      if (!job) {
        pthread_cond_wait(&pool.posted_, &pool.lock_);
        continue;
      }
      job->free_seats--, job->helpers++;
      pthread_mutex_unlock(&pool.lock_);
      fesetenv(&job->arithmetic);
      job->work(true);
      pthread_mutex_lock(&pool.lock_);
      job->free_seats = 0;
      if (!--job->helpers) pthread_cond_broadcast(&pool.left_);
    }
  }

  pthread_mutex_t lock_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t posted_ = PTHREAD_COND_INITIALIZER, left_ = PTHREAD_COND_INITIALIZER;
  Job* jobs_ = nullptr;
  int threads_ = 0;
};

inline Pool Pool::shared;

}  // namespace tk::host
