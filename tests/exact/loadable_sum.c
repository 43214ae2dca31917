/* A loadable aggregate for MySQL and MariaDB, which adds up integers. Neither's package has an example of one.
 * The structures are the leading fields of UDF_INIT and UDF_ARGS, so that no headers need be installed. */

#include <stdlib.h>

struct state {
    char maybe_null;
    unsigned int decimals;
    unsigned long max_length;
    long long *sum;
};

struct arguments {
    unsigned int count;
    int *types;
    long long **values;
};

enum { INT_RESULT = 2 };

char loadable_sum_init(struct state *state, struct arguments *arguments, char *message) {
    if (arguments->count != 1) return 1;
    arguments->types[0] = INT_RESULT;
    state->sum = calloc(1, sizeof *state->sum);
    return state->sum == NULL;
}

void loadable_sum_deinit(struct state *state) { free(state->sum); }

void loadable_sum_clear(struct state *state, char *is_null, char *error) { *state->sum = 0; }

void loadable_sum_add(struct state *state, struct arguments *arguments, char *is_null, char *error) {
    if (arguments->values[0]) *state->sum += *arguments->values[0];
}

long long loadable_sum(struct state *state, struct arguments *arguments, char *is_null, char *error) {
    return *state->sum;
}
