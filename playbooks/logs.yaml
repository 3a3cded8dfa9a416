- name: Keep the logs of the sandbox's services
  hosts: all
  tasks:
    - name: Look for logs
      ansible.builtin.stat:
        path: "{{ zuul.project.src_dir }}/logs"
      register: logs

    - name: Copy them to where the base job collects
      ansible.builtin.copy:
        src: "{{ zuul.project.src_dir }}/logs/"
        dest: "{{ ansible_user_dir }}/zuul-output/logs/sandbox"
        remote_src: true
        mode: preserve
      when: logs.stat.exists
