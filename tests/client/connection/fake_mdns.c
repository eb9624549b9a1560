/* A module for nsswitch.conf that stands for mdns4_minimal, and sends nothing. */
#include <netdb.h>
#include <netinet/in.h>
#include <nss.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

static char *no_aliases[] = {NULL};
static char *ipv4[] = {"\177\0\0\1", NULL};
static char *ipv6[] = {(char *)&in6addr_loopback, NULL};

enum nss_status _nss_fakemdns_gethostbyname2_r(const char *name, int family, struct hostent *host,
                                               char *buffer, size_t size, int *error,
                                               int *host_error) {
    while (!strcmp(name, "silent.local"))
        pause();
    const bool is_ipv4 = family == AF_INET;
    if (strcmp(name, "dual.local") && !(is_ipv4 && !strcmp(name, "board.local"))) {
        *host_error = HOST_NOT_FOUND;
        return NSS_STATUS_NOTFOUND;
    }
    *host =
        (struct hostent){(char *)name, no_aliases, family, is_ipv4 ? 4 : 16, is_ipv4 ? ipv4 : ipv6};
    return NSS_STATUS_SUCCESS;
}
