/* Preloaded, this makes /dev/video-fake a camera beneath FFmpeg's own V4L2 code. It offers YUYV at
 * any size, with Y at 16, 235 and 16. After those frames it hangs, and is busy, until SIGUSR1
 * unplugs it and plugs it in again. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { BUFFERS = 8, BUFFER_BYTES = 1 << 16, FRAMES = 3 };

static int camera = -1, sent, is_busy;
static struct v4l2_pix_format mode;

static int refuse(int code) {
    errno = code;
    return -1;
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int permissions = va_arg(rest, int);
    va_end(rest);
    if (strcmp(path, "/dev/video-fake"))
        return syscall(SYS_openat, AT_FDCWD, path, flags, permissions);
    if (is_busy)
        return refuse(EBUSY);
    camera = memfd_create("camera", 0);
    sent = 0;
    mode = (struct v4l2_pix_format){.width = 16, .height = 8, .pixelformat = V4L2_PIX_FMT_YUYV};
    return ftruncate(camera, BUFFERS * BUFFER_BYTES) ? -1 : camera;
}
int open64(const char *path, int flags, ...) __attribute__((alias("open")));

static int dequeue(struct v4l2_buffer *buffer) {
    static unsigned char pixels[BUFFER_BYTES];
    if (sent == FRAMES) {
        sigset_t unplug;
        sigemptyset(&unplug);
        sigaddset(&unplug, SIGUSR1);
        sigwait(&unplug, &(int){0});
        sent++;
    }
    if (sent > FRAMES)
        return refuse(ENODEV);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    buffer->timestamp = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    buffer->index = sent++;
    buffer->bytesused = mode.width * mode.height * 2;
    for (unsigned at = 0; at < buffer->bytesused; at++)
        pixels[at] = at % 2 ? 128 : buffer->index % 2 ? 235 : 16;
    return pwrite(camera, pixels, buffer->bytesused, buffer->index * BUFFER_BYTES) < 0 ? -1 : 0;
}

static int answer(unsigned request, void *argument) {
    struct v4l2_format *format = argument;
    struct v4l2_buffer *buffer = argument;
    switch (request) {
    case VIDIOC_QUERYCAP:
        ((struct v4l2_capability *)argument)->capabilities =
            V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
        return 0;
    case VIDIOC_G_INPUT:
        return *(int *)argument = 0;
    case VIDIOC_S_FMT:
        mode.width = format->fmt.pix.width;
        mode.height = format->fmt.pix.height;
        /* fall through */
    case VIDIOC_G_FMT:
        format->fmt.pix = mode;
        return 0;
    case VIDIOC_G_PARM:
        ((struct v4l2_streamparm *)argument)->parm.capture.timeperframe =
            (struct v4l2_fract){1, 30};
        return 0;
    case VIDIOC_REQBUFS:
        ((struct v4l2_requestbuffers *)argument)->count = BUFFERS;
        return 0;
    case VIDIOC_QUERYBUF:
        buffer->length = BUFFER_BYTES;
        buffer->m.offset = buffer->index * BUFFER_BYTES;
        return 0;
    case VIDIOC_DQBUF:
        return dequeue(buffer);
    case VIDIOC_ENUMINPUT:
    case VIDIOC_QBUF:
        return 0;
    case VIDIOC_STREAMON:
    case VIDIOC_STREAMOFF:
        is_busy = request == VIDIOC_STREAMON;
        return 0;
    }
    return refuse(ENOTTY);
}

int ioctl(int fd, unsigned long request, void *argument) {
    int is_ours = fd == camera && _IOC_TYPE(request) == 'V';
    return is_ours ? answer(request, argument) : syscall(SYS_ioctl, fd, request, argument);
}
