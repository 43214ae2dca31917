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

  cancel() {
    this.#controller.abort();
  }
}
