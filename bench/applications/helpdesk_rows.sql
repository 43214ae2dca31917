-- 40 queues, the first with a quarter of the tickets. No two tickets or follow-ups have the same time.
SELECT setseed(0.5);

INSERT INTO auth_user (id, password, is_superuser, username, first_name, last_name, email, is_staff, is_active, date_joined)
SELECT n, '!', n = 1, 'staff' || n, 'Staff', 'Member ' || n, 'staff' || n || '@example.com', true, true, '2020-01-01'
FROM generate_series(1, 30) n;

INSERT INTO helpdesk_usersettings (
    user_id, email_on_ticket_assign, email_on_ticket_change, login_view_ticketlist, tickets_per_page,
    use_email_as_submitter, ticket_respond_layout
)
SELECT id, false, false, true, 25, true, 'tabs' FROM auth_user ORDER BY id;

INSERT INTO helpdesk_customfield (id, name, label, data_type, max_length, empty_selection_list, required, staff_only)
VALUES (1, 'product', 'Product', 'varchar', 40, false, false, false), (2, 'site', 'Site', 'varchar', 40, false, false, false);

INSERT INTO helpdesk_queue (
    id, title, slug, allow_public_submission, allow_email_submission, email_box_ssl, enable_notifications_on_email_events
)
SELECT n, 'Customer ' || n, 'customer-' || n, false, false, false, false FROM generate_series(1, 40) n;

INSERT INTO helpdesk_ticket (
    id, queue_id, title, description, created, modified, submitter_email, status, on_hold, priority, assigned_to_id, secret_key
)
SELECT n,
    CASE WHEN random() < 0.25 THEN 1 ELSE 2 + floor(random() * 39) END,
    (ARRAY['Printer', 'Login', 'Invoice', 'Network', 'Laptop'])[1 + floor(random() * 5)] || ' problem ' || n,
    'Details of ticket ' || n,
    created, created + interval '1 day',
    'person' || floor(random() * 900) || '@example.com',
    (ARRAY[1, 1, 2, 3, 4])[1 + floor(random() * 5)], false, 1 + floor(random() * 5),
    CASE WHEN random() < 0.7 THEN 1 + floor(random() * 30) END,
    md5(n::text)
FROM generate_series(1, 8000) n, LATERAL (SELECT timestamptz '2021-01-01' + n * interval '1 hour') AS at (created);

INSERT INTO helpdesk_followup (id, ticket_id, date, title, comment, public, user_id, time_spent)
SELECT id * 2 - n, id, created + floor(random() * 500) * interval '1 day' + (id * 2 - n) * interval '1 ms',
    'Comment', 'A reply to ticket ' || id, n = 0, 1 + floor(random() * 30), floor(random() * 60) * interval '1 minute'
FROM helpdesk_ticket, generate_series(0, 1) n ORDER BY 1;

INSERT INTO helpdesk_ticketchange (followup_id, field, old_value, new_value)
SELECT id, 'Priority', '3', '2' FROM helpdesk_followup WHERE random() < 0.25 ORDER BY id;

INSERT INTO helpdesk_ticketcc (ticket_id, email, can_view, can_update)
SELECT id, 'copy' || id || '@example.com', true, false FROM helpdesk_ticket WHERE random() < 0.25 ORDER BY id;

INSERT INTO helpdesk_ticketcustomfieldvalue (ticket_id, field_id, value)
SELECT id, n, 'Value ' || floor(random() * 20)
FROM helpdesk_ticket, generate_series(1, 2) n WHERE id % 3 = 0 ORDER BY id, n;
