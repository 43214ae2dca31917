/**
 * Waits, and then ends the job if it has been cancelled.
 * @param {number} ms
 * @param {AbortSignal} signal
 */
export async function pause(ms, signal) {
  await new Promise((resolve) => setTimeout(resolve, ms));
  signal.throwIfAborted();
}

/** Runs one job at a time. A new one cancels the last, so a slow reply never replaces a newer one. */
export class Latest {
  #controller = new AbortController();

  /**
   * @param {(signal: AbortSignal) => Promise<void>} job
   * @param {(error: unknown) => void} onError Not called once the job is cancelled.
   */
  async run(job, onError) {
    this.cancel();
    this.#controller = new AbortController();
    const { signal } = this.#controller;
    try {
      await job(signal);
    } catch (error) {
      if (!signal.aborted) onError(error);
    }
  }

  /**
   * Runs the job now and after each pause, while the tab is in view, until it is cancelled.
   * @param {() => number} pauseMs
   * @param {(signal: AbortSignal) => Promise<void>} job
   * @param {(error: unknown) => void} onError
   */
  repeat(pauseMs, job, onError) {
    this.run(async (signal) => {
      for (;;) {
        await job(signal).catch((error) => signal.aborted || onError(error));
        do await pause(pauseMs(), signal);
        while (document.hidden);
      }
    }, onError);
  }

  cancel() {
    this.#controller.abort();
  }
}
